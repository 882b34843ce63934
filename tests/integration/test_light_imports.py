"""What needs no model loads no model library, as only a fresh process can show."""

import subprocess
import sys


def test_help_loads_no_model_library():
    script = (
        "import sys, stepgrid.cli as m\n"
        "try: m.main(['--help'])\n"
        "finally: assert not {'torch', 'transformers', 'lm_eval'} & set(sys.modules)"
    )
    assert "usage: stepgrid" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_a_folder_becomes_a_figure_with_no_model_library(shared, tmp_path):
    script = (
        "import sys, stepgrid\n"
        f"ds = stepgrid.read_harness({str(shared / 'published/pythia/pythia-70m')!r})\n"
        "ds.dynamics.plot('acc', task='piqa').savefig('a.pdf')\n"
        "assert not {'torch', 'transformers', 'lm_eval'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
