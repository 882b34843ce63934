"""What `stepgrid list` prints."""


def test_list_names_the_suites(stepgrid):
    assert "multiberts" in stepgrid("list").out


def test_list_tasks_finds_a_group(stepgrid):
    assert "group blimp\n" in stepgrid("list tasks blimp").out


def test_list_of_a_suite_names_and_counts_its_checkpoints(stepgrid):
    listed = stepgrid("list pythia --deduped --size 1b --step log:3").out
    assert "EleutherAI/pythia-1b-deduped@step143000" in listed
    assert "3 checkpoints" in listed
