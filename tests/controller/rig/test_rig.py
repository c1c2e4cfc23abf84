import pytest
from support.rigs import heater

from qloop.controller.rig.load import BUILTIN, MAX_BYTES, builtin_names, load_rig
from qloop.controller.rig.template import write_rig
from qloop.controller.runtime.run import run
from qloop.drivers.errors import InputError

HEATER = (BUILTIN / "heater.toml").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("period =", "peroid =", "peroid: unknown key; did you mean 'period'"),
        ("levels =", "level =", "actuators.Q1.level: unknown key; did you mean 'levels'"),
        ("[sensors.T1]", "[sensor.T1]", "did you mean 'sensors'"),
        ("abs(T1 -", "abs(t1 -", "cost: unknown name 't1'; did you mean 'T1'"),
        ("period = 5.0", "period = 0", "period: it should be greater"),
        ("period = 5.0", "period = nan", "period: it should be a finite number"),
        ("period = 5.0", "period = true", "period: it should be a valid number"),
        ("period = 5.0", "period = 5,0", "not valid TOML.*line 2"),
        ("period = 5.0", "", "period: this is required"),
        ("period = 5.0", 'period = 5.0\nreward = "1"', "either cost"),
        ("safe = 0", "", "actuators.Q1.safe: this is required"),
        ("safe = 0", "safe = 10", "not one of the levels"),
        ("safe = 0", "safe = 0\nmax_step = 10", "cannot cross a gap of 25"),
        ("safe = 0", 'safe = 0\nlimits = "none"', "belongs at the top"),
        ("[15, 85]", "[85, 15]", "sensors.T1.range: .*low below high"),
        ("{ max = 70 }", "{}", "sensors.T1.limit: give a max"),
        ("# value = 45", "value = 99", "outside range"),
        ("[setpoints.target]", "[setpoints.T1]", "names two signals"),
        ("[sensors.T1]", '[sensors."T 1"]', "rename it"),
        ('driver = "serial"', 'driver = "seriall"', "did you mean 'serial'"),
        ("[sim]", '[learning]\nmethod = "onlin"\n[sim]', "learning.method: .*did you mean 'online'"),
        ("[sim]", "[learning]\ndiscount = 1\n[sim]", "learning.discount: it should be less than 1"),
    ],
)
def test_a_wrong_rig_gets_file_key_cause_and_cure(tmp_path, old, new, message):
    assert old in HEATER
    (tmp_path / "mine.toml").write_text(HEATER.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=f"mine.toml: .*{message}") as error:
        load_rig(tmp_path / "mine.toml")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_a_file_saved_elsewhere_is_the_same_rig(tmp_path, encoding, newline):
    (tmp_path / "mine.toml").write_text(HEATER, encoding=encoding, newline=newline)
    assert load_rig(tmp_path / "mine.toml", {"folder": BUILTIN.resolve()}) == load_rig("heater")


@pytest.mark.parametrize(
    ("content", "message"),
    [(HEATER.encode("cp1252"), "save it as UTF-8"), (b"#" * (MAX_BYTES + 1), "at most")],
    ids="ab",
)
def test_unreadable_files(tmp_path, content, message):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_rig(tmp_path / "mine.toml")


def test_an_unknown_rig_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'heater'"):
        load_rig("heatr")


@pytest.mark.parametrize("name", builtin_names())
def test_init_writes_a_rig_that_loads_and_never_overwrites(tmp_path, name):
    path = write_rig(tmp_path / "my rig", name)
    assert load_rig(path).name == "my rig"
    assert load_rig(path).sensors == load_rig(name).sensors
    with pytest.raises(InputError, match="already exists"):
        write_rig(tmp_path / "my rig")


def test_a_huge_table_is_refused_before_anything_is_made(tmp_path):
    with pytest.raises(InputError, match=r"too large.* MB.*fewer"):
        run(heater(state={"T1": 10**9, "target": 10**9}), tmp_path / "run", port="/no/such/port")
    assert not (tmp_path / "run").exists()


def test_the_cost_shows_what_is_tracked():
    assert heater().tracked == {"T1": "target"}
    assert heater(cost="(45 - T1)**2 + Q1 - 3").tracked == {"T1": 45.0}
