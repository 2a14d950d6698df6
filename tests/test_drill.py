def test_the_drill_passes_outside_any_repository(empty):
    result = empty.json("drill", cwd="..")
    assert [check["problems"] for check in result["checks"]] == [[]] * 4
    assert result["passed"]
