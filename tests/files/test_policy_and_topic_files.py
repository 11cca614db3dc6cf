import tomllib

import pytest

from slatepace.files.policy import read_policies, read_policy, write_policy
from slatepace.files.topics import OUTPUT_TOPICS, TopicWriter, read_messages
from slatepace.schemas.errors import SlatepaceError
from slatepace.schemas.outputs import DeadLetter
from slatepace.schemas.policy import Policy

POLICY = """
guardrail = []
repeats.consumed = "30d"
preferences.signals.click.strength = 2

[[quota]]
name = "indé"
match = { tags = "indie", value = { gte = 20, not = 25 }, available = true }
min_share = 0.3
starts_at = 2030-01-01T00:00:00Z

[[arm]]
name = "control"
share = 0.5
policy.quota = []

[[arm]]
name = "new"
share = 0.5
policy.quota = [{ name = "new", match.tags = "new", min_count = 1, ends_at = 2030-01-01 }]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_policy_reads_in_any_encoding(save, encoding):
    path = save(POLICY.replace("\n", "\r\n").encode(encoding))
    assert read_policy(path) == Policy(**tomllib.loads(POLICY))


def test_a_written_policy_reads_back_and_holds_no_defaults(save, tmp_path):
    policy, path = read_policy(save(POLICY)), tmp_path / "out.toml"
    write_policy(path, policy)
    assert read_policy(path).resolved_version() == policy.resolved_version()
    written = tomllib.loads(path.read_text("utf-8"))
    assert set(written) == {"guardrail", "repeats", "preferences", "quota", "arm"}
    assert list(written["preferences"]["signals"]) == ["click"]
    write_policy(path, read_policy(None))
    assert path.read_text() == ""
    assert read_policy(path) == Policy()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("relevance_budgt = 0.1", "line 1: relevance_budgt: unknown key .the nearest is 'relevance_budget'"),
        (POLICY.replace("min_share", "minshare"), "line 9: quota.1.minshare: .*nearest is 'min_share'"),
        (POLICY.replace("gte", "gteq"), "line 8: quota.1.match.value.gteq: .*nearest is 'gte'"),
        (POLICY.replace("min_count", "min_cnt"), "line 20: arm 'new': .*nearest is 'min_count'"),
        (POLICY.replace("share = 0.5", "", 1), "line 12: arm.1.share: Field required"),
        ('eta = 1\nobjectives = [\n"click",\n"fun",\n]\nfeedback = 0', "line 2: objectives.2: "),
        (
            POLICY.replace("min_share = 0.3", "min_share = 0.3\nmax_share = 0.1"),
            "line 6: .*min_share 0.3 is above",
        ),
        ("\neta = ", "not valid TOML.*"),
        ("eta = " + "[" * 5000, "not valid TOML"),
    ],
    ids=range(9),
)
def test_a_bad_policy_names_the_file_and_the_cause(save, text, message):
    with pytest.raises(SlatepaceError, match=f"policy.toml: {message}"):
        read_policy(save(text, "policy.toml"))


def test_a_policy_that_extends_keeps_the_keys_that_it_sets_to_their_defaults(save, tmp_path):
    default = Policy(relevance_budget=0.5, repeats={"shown": "9d"}, eta=7)
    own = 'name = "kids"\nextends = "default"\nrelevance_budget = 0.02\nrepeats.shown = "1h"'
    write_policy(path := tmp_path / "out.toml", read_policy(save(own)))
    served = read_policy(path).under(default)
    assert (served.relevance_budget, served.repeats.shown, served.eta) == (0.02, 3600, 7)


def test_two_policies_for_one_surface_are_refused(save):
    with pytest.raises(SlatepaceError, match=r"a\.toml and .*b\.toml have the same name"):
        read_policies([save('name = "kids"', "a.toml"), save('name = "Kids"', "b.toml")])


def test_a_failed_run_keeps_the_last_ones_output(tmp_path):
    letter = DeadLetter.of(b"\xff", "why", "log", 3)
    with TopicWriter(tmp_path) as writer:
        writer.write("dead-letters", letter)
    with pytest.raises(KeyError), TopicWriter(tmp_path):
        raise KeyError
    assert {path.name for path in tmp_path.iterdir()} == {f"{topic}.jsonl" for topic in OUTPUT_TOPICS}
    assert list(read_messages(tmp_path / "dead-letters.jsonl", DeadLetter)) == [letter]


def test_a_bad_line_of_output_is_named(save):
    with pytest.raises(SlatepaceError, match="line 2: source: Field required"):
        list(read_messages(save("\n{}\n"), DeadLetter))
