"""The real programs that the benchmarks capture, with inputs that are the same on every machine."""

import random
import subprocess
import time
from pathlib import Path

SQL = """
create table t(a integer primary key, b text, c integer);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 30000)
    insert into t select i, 'row ' || (i * 2654435761 % 1000003), i * 7919 % 1000 from n;
create index by_b on t(b);
select c, count(*), max(b) from t group by c order by 2 desc, 1 limit 3;
"""
PYTHON = """
import re
counts = {}
for word in re.findall(r"\\w+", open("words.txt").read(1_500_000)):
    counts[word.lower()] = counts.get(word.lower(), 0) + 1
print(sorted(counts.items(), key=lambda item: -item[1])[:3])
"""
# The system's Python, since a launcher on the PATH would be captured in its place.
COMMANDS = {
    "gzip": ["gzip", "-c", "words.txt"],
    "sqlite3": ["sqlite3", ":memory:", SQL],
    "python": ["/usr/bin/python3", "-c", PYTHON],
}
NAMES = list(COMMANDS)
# These are only held against `compare`.
COMMANDS |= {
    "xz": ["xz", "-T1", "--lzma2=preset=9,mode=fast,depth=2", "-c", "words.txt"],
    "zstd": ["zstd", "-12", "--single-thread", "-c", "words.txt"],
    "bzip2": ["bzip2", "-c", "words.txt"],
    "sort": ["sort", "--parallel=1", "-S", "200M", "lines.txt"],
    "perl": ["perl", "-ne", "$seen{$last . $_}++; $last = $_", "lines.txt"],
    "awk": ["awk", "{ seen[last $0]++; last = $0 }", "lines.txt"],
    "jq": ["jq", "-R", 'split(" ")[:100000] | unique | length', "words.txt"],
}


def write_words(folder: Path) -> None:
    """About 2 MB of text, in which a word is as frequent as the inverse of its rank."""
    path, dice = folder / "words.txt", random.Random(1)
    if not path.exists():
        words = ["".join(dice.choices("etaoinshrdlucmfwyp", k=dice.randint(2, 10))) for _ in range(20_000)]
        path.write_text(" ".join(dice.choices(words, [1 / rank for rank in range(1, 20_001)], k=300_000)))
    (folder / "lines.txt").write_text(path.read_text().replace(" ", "\n"))


def capture(binary: Path, folder: Path, name: str, trace: Path) -> float:
    """Captures the whole program, and gives the seconds that it took."""
    write_words(folder)
    start = time.perf_counter()
    command = [str(binary), "capture", "-o", str(trace), "--", *COMMANDS[name]]
    done = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if "Lackey" in done.stderr:
        raise SystemExit(done.stderr)
    return time.perf_counter() - start


def captured(binary: Path, folder: Path, name: str) -> Path:
    """The program's packed trace, which is made if it is not there."""
    trace = folder / f"{name}.flt"
    if not trace.exists():
        capture(binary, folder, name, trace)
    return trace


def lackey_records_per_second(folder: Path, name: str, records: int) -> float:
    """Lackey's pace in writing about this many records to its log, after the first million."""
    log, first_bytes, bytes_a_line = folder / "lackey.log", 14_000_000, 14
    log.touch()
    command = ["valgrind", "--tool=lackey", "--trace-mem=yes", f"--log-file={log}", *COMMANDS[name]]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as lackey:

        def reach(size: int) -> tuple[float, int]:
            while log.stat().st_size < size and lackey.poll() is None:
                time.sleep(0.01)
            return time.perf_counter(), log.stat().st_size

        (start, first), (end, last) = reach(first_bytes), reach(first_bytes + records * bytes_a_line)
        lackey.kill()
    lines = log.read_bytes()[first:last]
    log.unlink()
    # A modify is a load and a store.
    return (lines.count(b"\n") + lines.count(b"\n M ")) / (end - start)
