"""The private names that tests outside `unit` use, to plant a fault, shorten a wait or check a shortcut.

When code moves, only this file has to follow it.
"""

from stepgrid._support import Cancellation, read_prepared, write_prepared
from stepgrid._support import _prepared_cache as support_prepared_cache
from stepgrid._support._cancellation import Cancelled
from stepgrid.checkpoints import specs_of
from stepgrid.corpora._spans import Markers
from stepgrid.corpora._tokens import open_tokens
from stepgrid.harness import _definition as harness_definition
from stepgrid.harness import _loading as harness_loading
from stepgrid.harness import _sources as harness_sources
from stepgrid.harness._grades import standard_error
from stepgrid.harness._task import HarnessTask
from stepgrid.harness._vectorized_task import VectorizedItems, VectorizedTask
from stepgrid.measures import _scores as measures_scores
from stepgrid.measures._encoding import Encoder
from stepgrid.measures.simplification import _rewriter as simplification_rewriter
from stepgrid.measures.simplification._formulas import GUARDRAILS, WEIGHTS, RewardSettings
from stepgrid.measures.simplification._judges import NUMBER, Entities
from stepgrid.measures.simplification._reward import Reward, model_versions
from stepgrid.measures.simplification._rewriter import Bans, Rewriter
from stepgrid.measures.tokenizers._base import Pieces
from stepgrid.measures.tokenizers._segmentation import read_morphemes
from stepgrid.recipes import _loop as recipes_loop
from stepgrid.recipes._growing import _merging as growing_merging
from stepgrid.recipes._growing import _vocabulary as growing_vocabulary
from stepgrid.recipes._growing._vocabulary import Vocabulary
from stepgrid.recipes._simplify import _adversary as simplify_adversary
from stepgrid.recipes._trainer import Trainer, weights_of
from stepgrid.runtime import SharedModel
from stepgrid.runtime import _model_pool as runtime_model_pool
from stepgrid.runtime._model_pool import ModelPool
from stepgrid.scoring import CausalScorer, Request, Scorer, choose_backend
from stepgrid.scoring.likelihood import _causal as scoring_causal
from stepgrid.suites._table import SUITES
from stepgrid.sweep import Watch, download
from stepgrid.sweep import _workload as sweep_workload
from stepgrid.sweep._session import Session
from stepgrid.sweep._settings import Settings
from stepgrid.sweep._workload import Workload
from stepgrid.sweep.cluster import _supervision as cluster_supervision
from stepgrid.sweep.cluster import _workers as cluster_workers
from stepgrid.sweep.planning._entries import prepare
from stepgrid.sweep.planning._evaluator import Evaluator
from stepgrid.sweep.watch import _poller as watch_poller
from stepgrid.sweep.worker import _activity as worker_activity
from stepgrid.tasks import _keys as tasks_keys
from stepgrid.users_code import Fingerprint
from stepgrid.weights import Fetcher
from stepgrid.weights import _loading as weights_loading
from stepgrid.weights.hub import _client as hub_client
