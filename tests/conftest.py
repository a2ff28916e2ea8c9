import os
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests import simulator

HAS_GPU = Path("/dev/nvidiactl").exists() and find_spec("cupy") is not None
REAL_GPU = os.environ.get("GPUAMI_TEST_GPU", "real" if HAS_GPU else "simulator") == "real"
if not REAL_GPU and simulator.available():
    simulator.install()


@pytest.fixture(params=["numpy", "cpu", "cuda"])
def device(request):
    """Each device in turn. `cuda` is a real GPU if there is one, and else the simulator."""
    if request.param == "cuda" and not (REAL_GPU or simulator.installed()):
        pytest.skip("needs a GPU, or CuPy and g++ for the simulator")
    return request.param


def pytest_addoption(parser):
    add = parser.addoption
    add("--skip-missing-packages", action="store_true", help="skip what fails for want of a package")
    add("--unpooled", action="store_true", help="bypass CuPy's pool, which hides overruns from a sanitizer")


def pytest_configure(config):
    if config.getoption("unpooled"):
        import cupy

        cupy.cuda.set_allocator(None)
    if config.getoption("skip_missing_packages"):
        config.pluginmanager.register(MissingPackages())


class MissingPackages:
    """Skips a file or a test that fails on importing a package which is not installed."""

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self):
        report = yield
        return self.excuse(report, getattr(report, "call", None))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call):
        return self.excuse((yield), call)

    def pytest_terminal_summary(self, terminalreporter):
        reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
        for reason, count in reasons.most_common():
            terminalreporter.write_line(f"{count} skipped: {reason.removeprefix('Skipped: ')}")

    @staticmethod
    def excuse(report, call):
        error = call.excinfo.value if report.failed and call and call.excinfo else None
        while error and not isinstance(error, ModuleNotFoundError):
            error = error.__cause__
        if error and error.name and not find_spec(package := error.name.partition(".")[0]):
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {package}")
        return report
