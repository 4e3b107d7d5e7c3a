"""Tables whose columns take their headings and their units from the names of keys."""

from msprof_agent.reports.sections import section


def test_a_keys_last_word_gives_its_unit_and_leaves_its_heading():
    rows = [{"name": "Add", "wait_ns": 2500, "idle_share": 0.25, "bytes": 3000, "gbps": 20}]
    assert list(section("Title", rows, "name wait_ns idle_share bytes gbps")) == [
        "",
        "Title",
        "name    wait  idle   bytes  GB/s",
        "Add   2.5 us   25%  3.0 kB  20.0",
    ]


def test_a_column_with_no_value_is_left_out_and_a_missing_value_is_a_dash():
    rows = [{"rank": 0, "stage": None, "calls": 7}, {"rank": 1, "stage": None}]
    assert list(section("Title", rows, "rank stage calls"))[2:] == [
        "rank  calls",
        "   0      7",
        "   1      -",
    ]


def test_the_title_of_a_cut_table_says_which_rows_are_shown():
    rows = [{"rank": rank} for rank in (5, 3, 4)]
    assert list(section("Ranks", rows, "rank", which="slowest", limit=2))[1:] == [
        "Ranks (2 of 3, slowest)",
        "rank",
        "   5",
        "   3",
    ]


def test_no_rows_give_no_title():
    assert list(section("Title", [], "rank")) == []
