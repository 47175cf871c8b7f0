"""Backups, and records that are not what they seem."""

import itertools
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

from harness import HOST, ServeTest, gang, node


class Backup(ServeTest):
    def setUp(self):
        super().setUp()
        self.db, self.log = Path(self.data, "posse.db"), Path(self.data, "posse.db-wal")
        self.copy = str(self.directory / "copy #1?.db")
        self.server = self.start()
        self.server.put("nodes", "n", node())
        self.server.put("gangs", "first", gang(1, 1))

    def stop(self):
        self.server.process.terminate()
        self.assertEqual(self.server.process.wait(), 0)

    def names(self):
        return sorted(row["name"] for row in self.server.all("gangs"))

    def assert_refused(self, words):
        """It is refused each time, and its files stay as they are."""
        contents = lambda: [file.read_bytes() if file.exists() else b"" for file in (self.db, self.log)]
        before = contents()
        for _ in range(2):
            self.assertIn(words, self.posse("serve", "--listen", f"{HOST}:0", "--data", self.data, status=1).stderr)
            self.assertEqual(contents(), before)

    def test_a_backup_under_load_has_all_that_was_acknowledged_before_it(self):
        done, acknowledged = threading.Event(), []

        def write():
            for at in itertools.takewhile(lambda _: not done.is_set(), range(3000)):
                acknowledged.append(self.server.put("gangs", f"g{at}", gang(annotations={"a": "x" * 20_000}))["name"])

        writer = threading.Thread(target=write)
        writer.start()
        try:
            for at in range(4):
                self.until("more load", lambda: len(acknowledged) > 100 * (at + 1))  # noqa: B023
                before, file = set(acknowledged), f"{self.copy}{at}"
                self.posse("backup", "--data", self.data, file)
        finally:
            done.set()
            writer.join()
        self.assertIn("exists", self.posse("backup", "--data", self.data, file, status=1).stderr)
        self.assertIn("another process", self.posse("restore", "--data", self.data, file, status=1).stderr)
        self.server.put("gangs", "after", gang())
        self.server.kill()

        aside = self.posse("restore", "--data", self.data, file).stdout.split()[-1].rstrip(".")
        self.server = self.start()
        self.assertEqual((before - set(self.names()), "after" in self.names()), (set(), False))
        self.assertEqual(self.server.gang("first")["running"], 1)
        self.stop()
        self.posse("restore", "--data", self.data, f"{aside}/posse.db")
        self.server = self.start()
        self.assertEqual(self.names(), sorted([*acknowledged, "first", "after"]))

    def test_an_older_file_beside_a_newer_log_is_refused(self):
        self.stop()
        shutil.copy(self.db, self.copy)
        self.server = self.start()
        self.server.put("gangs", "second", gang(1, 1))
        self.stop()
        self.server = self.start()
        self.server.put("nodes", "m", node())
        self.server.kill()
        shutil.copy(self.copy, self.db)
        self.assert_refused("does not match the log")
        self.assertIn("does not match", self.posse("backup", "--data", self.data, self.copy + "2", status=1).stderr)
        self.posse("restore", "--data", self.data, self.copy)
        self.server = self.start()
        self.assertEqual(self.names(), ["first"])

    def test_a_newer_file_beside_an_older_log_is_refused(self):
        shutil.copy(self.log, self.copy)
        self.server.put("gangs", "second", gang(1, 1))
        self.stop()
        shutil.copy(self.copy, self.log)
        self.assert_refused("does not match the log")

    def test_a_file_or_a_log_that_has_lost_the_other_is_refused(self):
        self.server.kill()
        self.db.rename(self.copy)
        self.assert_refused("it is missing, and its log is not")
        Path(self.copy).rename(self.db)
        self.log.unlink()
        self.assert_refused("its log is missing")
        self.assertIn("--without-log", self.posse("restore", "--data", self.data, str(self.db), status=1).stderr)
        self.posse("restore", "--without-log", "--data", self.data, str(self.db))
        self.server = self.start()
        self.assertEqual(self.names(), [])

    def test_a_look_with_another_program_after_a_crash_does_no_harm(self):
        self.server.kill()
        with closing(sqlite3.connect(self.db)) as database:
            self.assertEqual(database.execute("SELECT name FROM gangs").fetchall(), [("first",)])
        self.server = self.start()
        self.assertEqual(self.names(), ["first"])

    def test_a_damaged_file_is_neither_served_nor_restored(self):
        self.stop()
        self.db.write_bytes(self.db.read_bytes().replace(b"first", b"fir5t", 1))
        self.assert_refused("it is damaged")
        self.assertIn("it is damaged", self.posse("restore", "--data", f"{self.data}2", str(self.db), status=1).stderr)

    def test_only_the_owner_can_read_the_record(self):
        self.posse("backup", "--data", self.data, self.copy)
        open_to_others = lambda: [file.name for file in (Path(self.data), Path(self.copy), *Path(self.data).iterdir())
                                  if file.stat().st_mode & 0o077]
        self.assertEqual(open_to_others(), [])
        self.server.kill()
        for file in (self.db, self.log):
            file.chmod(0o644)
        self.start()
        self.assertEqual(open_to_others(), [])
