"""pythia-70m at step 3000 on three whole tasks, beside the Pythia paper's own files."""

import json

from stepgrid import PythiaCheckpoints, evaluate

from common import DATASETS, SHARED, require_data, table

TASKS = ["lambada_openai", "arc_easy", "winogrande"]

if __name__ == "__main__":
    require_data()
    [file] = (SHARED / "published/pythia/pythia-70m").rglob("*step3000.json")
    published = json.loads(file.read_text())["results"]
    dataset = evaluate(PythiaCheckpoints("70m", step=3000, seed=0), TASKS, data_dir=DATASETS)
    pairs = {task: (published[task]["acc"], dataset["acc"].sel(task=task).item()) for task in TASKS}
    table(
        [{"Task": f"`{t}`", "Published": f"{a:.4f}", "stepgrid": f"{b:.4f}"} for t, (a, b) in pairs.items()]
    )
    assert all(abs(a - b) <= 0.01 for a, b in pairs.values())
