"""Feed damaged files to the readers, under caps on memory and processor time: fuzz.py FOLDER COUNT [SEED]."""

import gzip
import io
import json
import random
import resource
import sys
from pathlib import Path

import numpy as np

import gaussgm as gm
from gaussgm.files.persistence import load_clusters

ROOT = Path(__file__).parents[1]
PIECES = [
    b"",
    b"-",
    b",",
    b";",
    b"\t",
    b"\n",
    b"\r",
    b" ",
    b'"',
    b"\0",
    b"\xff",
    b"%",
    b"#",
    b"e999",
    b"nan",
    b"9" * 12,
    b"9" * 5000,
    b"0",
    b".",
    b"a",
]
VALUES = [
    None,
    True,
    -1,
    0,
    2,
    0.5,
    1e308,
    10**6,
    10**400,
    "",
    "x",
    "diffuse",
    [],
    {},
    [[]],
    [0],
    [1, 2],
    [[1]],
    [None],
    [[[[1]]]],
    {"array": 1},
    {"date": 3},
]
TEXTS = {
    "m.mtx": b"%%MatrixMarket matrix coordinate real symmetric\n% c\n3 3 4\n1 1 2\n2 1 .5\n2 2 1D0\n3 3 4\n",
    "a.mtx": b"%%MatrixMarket matrix array real general\n2 2\n2\n1\n1\n2\n",
    "m.csv": b'Title,,\n"",a,b\na,2,1\nb,1,2\n',
    "e.csv": b"a;b\r\n2,5;1\r\n1;2\r\n",
    "v.mtx": b"%%MatrixMarket vector coordinate real general\n1 1\n1 2\n",
    "m.mtx.gz": gzip.compress(b"%%MatrixMarket matrix array integer general\n1 1\n2\n", mtime=0),
    "p.csv": b"#id,% a,a;b\n% a,2.0,1.0\n# c\na;b,1.0,2.0\n",
    "m.txt": b" 2 1\n 1 2\n",
    "h.csv": b"node,h\na,1\nb,2\nc,3\nd,4\n",
    "h.txt": b"a b c d\n1 2 3 4\n",
    "c.csv": b"node,cluster\na,1\nb,1\n",
    "c.json": b'{"p": ["a", "b"], "q": ["c"]}',
}


def damage_bytes(data, chooser):
    for _ in range(chooser.choice([1, 1, 2, 5])):
        start = chooser.randrange(len(data) + 1)
        data = data[:start] + chooser.choice(PIECES) + data[start + chooser.choice([0, 1, 1, 3, 20]) :]
    return data


def damage_value(value, chooser):
    if not isinstance(value, dict | list) or not value or chooser.random() < 0.15:
        return chooser.choice(VALUES)
    key = chooser.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chooser.random() < 0.15:
        del value[key]
    else:
        value[key] = damage_value(value[key], chooser)
    return value


def damage_archive(data, chooser):
    arrays = dict(np.load(io.BytesIO(data)))
    name = chooser.choice(list(arrays))
    if name == "document":
        arrays[name] = np.frombuffer(
            json.dumps(damage_value(json.loads(arrays[name].tobytes()), chooser)).encode(), np.uint8
        )
    elif chooser.random() < 0.3:
        arrays[name] = chooser.choice([arrays[name].ravel()[1:], arrays[name][None], np.zeros((0, 5)), np.array(1)])
    else:
        arrays[name].flat[chooser.randrange(arrays[name].size)] = chooser.choice([-2, -1, 0, 1, 2, 3, 100])
    np.savez(out := io.BytesIO(), **arrays)
    return out.getvalue()


def damage(name, data, chooser):
    if name.endswith(".json") and chooser.random() < 0.8:
        return json.dumps(damage_value(json.loads(data), chooser)).encode()
    return (damage_archive if name.endswith(".npz") and chooser.random() < 0.7 else damage_bytes)(data, chooser)


def read(path):
    homework = ROOT / "examples" / "homework.csv"
    if path.stem == "c":
        load_clusters(path, gm.load(homework)._snapshot().nodes)
    else:
        repr(gm.load(homework, path) if path.stem == "h" else gm.load(path))


def main(folder, count, seed=0):
    resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (120,) * 2)
    seeds = TEXTS | {path.name: path.read_bytes() for path in sorted((ROOT / "tests" / "samples").iterdir())}
    chooser, refused = random.Random(int(seed)), 0
    for _ in range(int(count)):
        name = chooser.choice(list(seeds))
        (path := Path(folder) / name).write_bytes(damage(name, seeds[name], chooser))
        try:
            read(path)
        except gm.ModelError:
            refused += 1
    print(int(count) - refused, refused)


if __name__ == "__main__":
    main(*sys.argv[1:])
