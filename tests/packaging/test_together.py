from tests.support.distributions import CORE, PLUGINS, SAMPLE


def test_all_wheels_together_run_the_inspection_alike_on_both_stores(clean, wheelhouse, redis_server):
    clean.install(*wheelhouse.glob("reach_*.whl"))
    assert clean.plugins() == set(map(str, [CORE, *PLUGINS]))
    report = clean.json("run", "inspect", "--file", SAMPLE)
    assert report["summary"] == {"passed": 4, "flagged": 7, "unchecked": 0}
    assert clean.json("--storage", redis_server.url, "run", "inspect", "--file", SAMPLE) == report
