"""Files of minimal pairs."""

import pandas as pd

PAIRS = [["The café’s open, isn't it?", 'He said "no"; twice.'], ["NA", "null"], ["007", "1.50"]]  # noqa: RUF001
HEADER = ["good", "bad"]


def save(path, rows, header=HEADER):
    frame = pd.DataFrame(rows, columns=header)
    {
        ".csv": lambda: frame.to_csv(path, index=False),
        ".tsv": lambda: frame.to_csv(path, sep="\t"),
        ".jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        ".json": lambda: frame.to_json(path, orient="records", indent=1),
        ".parquet": lambda: frame.to_parquet(path),
        ".xlsx": lambda: frame.to_excel(path, startrow=2),
    }[path.suffix]()
    return path
