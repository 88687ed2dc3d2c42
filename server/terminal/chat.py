"""A conversation in the terminal, and its slash commands."""

import re
import signal
import sys
from collections.abc import Sequence

from engines.errors import RequestError
from server.client.bodies import ChatStream, file_part, image_part, system_messages, user_message
from server.core.validation import Json
from server.terminal.display import show_reply
from server.terminal.editor import editor, unquoted
from server.terminal.output import aside, harmless

_HINT = "/help lists the commands. Ctrl-C stops a reply. /bye or Ctrl-D ends."
_HELP = '''\
/clear         Forget the conversation
/system TEXT   Set the system prompt; with no text, remove it
/image FILE    Show an image with the next message
/file FILE     Send a PDF or a text file with the next message
/retry         Answer the last message again
/bye           Leave, as /exit and Ctrl-D do
"""            Begin a message of several lines, and end it. Alt-Enter adds a line too
Up, Ctrl-R     Recall and search earlier messages
Ctrl-C         Stop a reply'''
_COMMAND = re.compile(r"/([a-z]+|\?)(?:\s+(.*))?", re.DOTALL)
# Lines from a pipe are messages, whatever else they begin with.
_PIPED_COMMANDS = ("/bye", "/clear", "/exit", "/help")


class Chat:
    def __init__(
        self, stream: ChatStream, fields: Json, system: str | None, attached: Sequence[Json] = ()
    ) -> None:
        """`fields` go with every request, and what is `attached` with the first message."""
        self._stream, self._fields = stream, fields
        self._system, self._attached = system, list(attached)
        self._turns: list[Json] = []
        self._last_asked: list[Json] = []
        """Whether or not it was answered."""

    def hold(self, *, keeps_history: bool) -> None:
        is_typed = sys.stdin.isatty()
        read = editor(keeps_history=keeps_history) if is_typed else input
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(f"Chatting with {harmless(self._fields['model'])}. {_HINT}", file=sys.stderr)
        failures = 0
        while True:
            try:
                line = read().strip()
                command = _COMMAND.fullmatch(line)
                if command and (is_typed or line in _PIPED_COMMANDS):
                    self._obey(command[1], unquoted(command[2] or ""))
                elif text := unquoted(line) if is_typed else line:
                    attached, self._attached = self._attached, []
                    self._ask([*self._turns, user_message(text, attached)])
            except RequestError as error:
                print(harmless(f"error: {error}"), file=sys.stderr)
                failures += 1
            except KeyboardInterrupt:
                aside(_HINT)
            except EOFError:
                break
        if failures and not is_typed:
            raise RequestError("unanswered", f"{failures} of the piped lines got no reply.")

    def _obey(self, command: str, argument: str) -> None:
        match command:
            case "bye" | "exit":
                raise EOFError
            case "help" | "?":
                aside(_HELP)
            case "clear":
                self._turns, self._last_asked, self._attached = [], [], []
                aside("The conversation is forgotten.")
            case "system":
                self._system = argument
                aside(f"The system prompt is {'set' if argument else 'removed'}.")
            case "image" | "file":
                part = image_part if command == "image" else file_part
                self._attached.append(part(argument.strip("'\"")))  # As a dropped file has.
                aside("It goes with your next message.")
            case "retry" if self._last_asked:
                self._ask(self._last_asked)
            case "retry":
                aside("Nothing has been asked yet.")
            case _:
                aside(f'/{command} is no command: see /help. To send it, put it between """.')

    def _ask(self, turns: list[Json]) -> None:
        self._last_asked, text = turns, ""
        messages = [*system_messages(self._system), *turns]
        try:
            text = show_reply(self._stream, self._fields | {"messages": messages}).text
        finally:
            if text:
                self._turns = [*turns, {"role": "assistant", "content": text}]
            elif not isinstance(turns[-1]["content"], str):
                aside("What was attached goes again with /retry, and not with your next message.")
