import os

import pytest

pytest.register_assert_rewrite("answers", "browsing", "corpora", "manifests", "packing", "plain_shar", "tools")

import answers  # noqa: E402
import tools  # noqa: E402
from servers import cluster, s3, s3_endpoint, web  # noqa: E402, F401


def pytest_addoption(parser):
    parser.addoption("--no-peers", action="store_true", help="hide peers, extras and outside files, as in a new clone")
    parser.addoption("--record-kaldi", action="store_true", help="record Kaldi's answers in tests/fixtures/kaldi")
    parser.addoption("--max-skipped", type=float, metavar="PERCENT", help="fail if this share of the tests skips")


def pytest_configure(config):
    if config.getoption("--record-kaldi") and config.getoption("numprocesses", None):
        raise pytest.UsageError("--record-kaldi needs a single process; leave out -n")
    if config.getoption("--no-peers"):
        config.add_cleanup(tools.hide_peers().cleanup)


def pytest_sessionfinish(session):
    limit = session.config.getoption("--max-skipped")
    if limit is None or hasattr(session.config, "workerinput"):
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skips = reporter.stats.get("skipped", [])
    faults = [f"{skip.nodeid} skips as a whole, which hides its tests" for skip in skips if skip.when == "collect"]
    if skips and 100 * len(skips) >= limit * session.testscollected:
        faults.append(f"{len(skips)} of {session.testscollected} tests skip; the limit is {limit:g}%")
    if faults:
        reporter.write_line("\n" + "\n".join(faults), red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _fail_a_skip(report):
    """With KALDI_SHAR_REQUIRE_PEERS, as in CI, a test may skip only for lack of an outside file."""
    if report.skipped and os.environ.get("KALDI_SHAR_REQUIRE_PEERS") and tools.OUTSIDE_FILE not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"KALDI_SHAR_REQUIRE_PEERS allows no such skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_a_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_a_skip((yield))


@pytest.fixture(autouse=True)
def _in_scratch_folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with answers.during(request.node, tmp_path, request.config.getoption("--record-kaldi")):
        yield
