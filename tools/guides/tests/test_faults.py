"""Plants each kind of fault in a small page, and expects it to be reported."""

import tempfile
import unittest
from pathlib import Path

from manual.links import check_links
from manual.play import play

FAULTY_COMMANDS = {
    "```sh\nfalse\ntrue\n```": "exit status 1, not 0",
    "```sh\nfalse | cat\n```": "exit status 1, not 0",
    "```console\n$ echo one\ntwo\n```": "the output differs",
    "```console\n$ echo one\n```": "the output differs",
    "<!-- test: status 1 -->\n```console\n$ true\n```": "exit status 0, not 1",
    "<!-- test: serve -->\n```sh\nfalse 127.0.0.1:2379\n```": "did not start",
    "<!-- test: stop -->": "no server is running",
    "<!-- test: covered by nothing -->\n```sh\ntrue\n```": "there is no nothing",
    "<!-- test: sleep -->": "unknown directive",
    "<!-- test: serve -->\nSome text.": "must follow",
    "```bash\nfalse\n```": "name this block's language",
    "  ```sh\n  false\n  ```": "indented",
}
FAULTY_LINKS = {
    "[a](missing.md)": "leads to no file",
    "# Title\n[a](#other)": "leads to no heading",
    "[a](../examples)": "leaves the book",
}


class Faults(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        (self.root / "examples").mkdir()
        (self.root / "docs").mkdir()
        (self.root / "docs/SUMMARY.md").write_text("- [Page](page.md)\n")
        self.page = self.root / "docs/page.md"

    def play(self, update: bool = False) -> str:
        return "\n".join(str(failure) for failure in play(self.root, self.page, Path("/bin/true"), update))

    def test_a_faulty_command_is_reported(self) -> None:
        for text, message in FAULTY_COMMANDS.items():
            with self.subTest(text):
                self.page.write_text(text)
                self.assertIn(message, self.play())

    def test_a_faulty_link_is_reported(self) -> None:
        for text, message in FAULTY_LINKS.items():
            with self.subTest(text):
                self.page.write_text(text)
                (failure,) = check_links(self.root, self.page)
                self.assertIn(message, str(failure))

    def test_an_update_rewrites_only_the_output_that_differs(self) -> None:
        kept = "```console\n$ echo web-5d9c7b8f4-x2k9v 3s\nweb-64fdc68dd4-c2k8h 10s\n$ name=new\n$ echo $name\n"
        self.page.write_text(kept + "old\nolder\n```\n")
        self.assertEqual(self.play(update=True), "")
        self.assertEqual(self.page.read_text(), kept + "new\n```\n")
        self.assertEqual(self.play(), "")
