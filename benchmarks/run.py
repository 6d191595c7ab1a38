"""Time fewrnet and comparable tools on synthetic inputs."""

import argparse
import tempfile
from pathlib import Path

from interfaces import benchmark_interfaces, benchmark_review
from office import benchmark_office
from scan_peers import benchmark_born_digital, benchmark_model, benchmark_scans, benchmark_startup
from video_peers import benchmark_video

BENCHMARKS = {
    "scans": benchmark_scans,
    "born_digital": benchmark_born_digital,
    "office": benchmark_office,
    "start": benchmark_startup,
    "model": benchmark_model,
    "interfaces": benchmark_interfaces,
    "review": benchmark_review,
    "video": benchmark_video,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS, help="the benchmarks to run (default: all but model)")
    for name in parser.parse_args().names or [name for name in BENCHMARKS if name != "model"]:
        with tempfile.TemporaryDirectory() as temp_directory:
            BENCHMARKS[name](Path(temp_directory))
