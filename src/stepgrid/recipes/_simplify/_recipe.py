"""The recipe of `stepgrid train simplify`."""

from dataclasses import MISSING, dataclass

from stepgrid._support import flag, one_of, real, several, text, whole
from stepgrid.measures import MAX_TOKENS, TOTALS, RewardSettings
from stepgrid.recipes._options import PathLike, option, source
from stepgrid.recipes._recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Simplify(Recipe):
    """Teach a model to simplify: of k rewrites, favour those whose reward beats their mean."""

    _name = "simplify"
    _trainer_class = "stepgrid.recipes._simplify._trainer:SimplifyTrainer"
    _libraries = ("wordfreq", "pytorch_optimizer")

    corpus: PathLike = option(MISSING, source, "articles, or one file of paragraphs", positional=True)
    field: str = option("text", text, "the key of the text in JSON Lines")
    model: PathLike = option("distilbert/distilgpt2", source, "the generator: causal, prefix or T5-style")
    instruction: str = option("", text, "put before each paragraph, for a model that follows one")
    steps: int | None = option(None, whole(1), "of k-SCST, after the copy steps (default: 30 epochs)")
    batch_size: int = option(1, whole(1), "paragraphs a step")
    k: int = option(10, whole(2), "rewrites sampled for each paragraph")
    max_tokens: int = option(MAX_TOKENS, whole(1), "of a paragraph, and of a rewrite")
    max_temperature: float = option(2.0, real(1), "of sampling")
    optimizer: str = option("lamb", one_of("lamb", "adam"), "of k-SCST: lamb or adam")
    copy_steps: int = option(500, whole(0), "that first teach the model to copy its input")
    copy_batch_size: int = option(8, whole(1), "paragraphs a copy step")
    copy_learning_rate: float = option(2e-4, real(), "of AdamW, in the copy steps")
    total: str = option(RewardSettings.total, one_of(*TOTALS), "how the parts are joined: logsum or product")
    guardrail_weight: float = option(RewardSettings.guardrail_weight, real(), "in logsum")
    coverage_model: PathLike = option(RewardSettings.coverage_model, source, "a masked language model")
    rescale_coverage: bool = option(False, flag, "so that an empty rewrite scores 0")
    fluency_model: PathLike = option(RewardSettings.fluency_model, source, "a causal language model")
    entity_model: PathLike = option(RewardSettings.entity_model, source, "a token classifier")
    exempt_entities: tuple[str, ...] = option(
        (), several(text), "kinds that may be new, such as MISC or NUMBER"
    )
    discriminator_model: PathLike = option("FacebookAI/roberta-base", source, "an encoder to fine-tune")
    discriminator_texts: int = option(
        800, whole(10), "distinct texts that each new discriminator learns from"
    )
    rollback_window: int = option(100, whole(1), "steps in the running mean of the reward")
    rollback_steps: int = option(100, whole(0), "between checks for a collapse of that mean; 0 for never")
    print_steps: int = option(50, whole(0), "between printed examples; 0 for none")
    max_grad_norm: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._reward_settings()

    def _reward_settings(self) -> RewardSettings:
        """With no discriminator, since none is trained yet."""
        models = RewardSettings(self.coverage_model, self.fluency_model, self.entity_model)
        return models.with_options(
            self.total, self.guardrail_weight, self.rescale_coverage, self.exempt_entities
        )
