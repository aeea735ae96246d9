"""Messages keep their parameter references until an interface formats them."""

import pickle

from stormgen.errors import Parameter, StormGenError, StormGenWarning


def test_python_spelling_names_the_parameter_and_its_value():
    error = StormGenError(t"{Parameter('hours')} is {1234.5:,.1f}; give {Parameter('units', 'mm/h')}.")
    assert str(error) == "`hours` is 1,234.5; give units='mm/h'."


def test_nested_error_keeps_its_parameters_through_pickling():
    cause = StormGenWarning(t"give {Parameter('seed')}")
    error = pickle.loads(pickle.dumps(StormGenError(t"On a worker: {cause}")))
    assert error.message.format(lambda parameter: parameter.name.upper()) == "On a worker: give SEED"


def test_user_text_is_never_taken_for_a_parameter():
    path = "`seed` --seed {seed}.nc"
    assert StormGenError(t"{path} is absent").message.format(lambda _: "X") == f"{path} is absent"


def test_password_in_a_url_is_masked():
    assert str(StormGenError("https://ann:secret@example.org/a")) == "https://ann:***@example.org/a"


def test_command_spells_a_parameter_as_its_option(cli, tmp_path):
    exit_code, _, stderr = cli("generate", "--depth", "-1", "--out", tmp_path / "storms.nc")
    assert exit_code == 1
    assert stderr.startswith("Error: --depth is -1")
