import pytest

from server.arguments import parse
from server.terminal.editor import is_unfinished


@pytest.mark.parametrize(
    ("line", "prompt"),
    [
        (["m", "a", "--seed", "1", "b"], ["a", "b"]),
        (["m", "-5", "plus", "2"], ["-5", "plus", "2"]),
        (["m", "--seed", "1", "--", "--local", "--"], ["--local", "--"]),
        (["--seed", "1", "--", "m", "-x"], ["-x"]),
        (["--api-key", "k", "m", "a"], ["a"]),
    ],
)
def test_a_prompt_may_stand_anywhere(line, prompt):
    arguments = parse(["run", *line])
    assert (arguments["model"], arguments["prompt"], arguments["local"]) == ("m", prompt, False)


@pytest.mark.parametrize("flag", ["--sytem", "--sytem=brief", "--sytem=be brief"])
def test_a_mistyped_flag_is_no_part_of_a_prompt(flag, capsys):
    with pytest.raises(SystemExit):
        parse(["run", "m", "Hi", flag])
    assert f"unrecognized arguments: {flag}" in capsys.readouterr().err


def test_ls_is_list():
    assert parse(["ls"]) == parse(["list"])


@pytest.mark.parametrize(
    ("typed", "goes_on"),
    [('"""', True), ('"""a\nb"""', False), ('/system """a', True), ('"""Doc."""\ndef f():', False)],
)
def test_only_open_quotes_keep_enter_from_sending(typed, goes_on):
    assert is_unfinished(typed) == goes_on
