"""Heavy libraries are imported only when they are needed."""

import subprocess
import sys


def test_remove_does_not_import_torch(tmp_path, sample):
    sample.marked.save(tmp_path / "page.png")
    script = "import sys, fewrnet; fewrnet.remove('page.png'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_version_does_not_import_numpy():
    script = "import sys, fewrnet; fewrnet.__version__; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
