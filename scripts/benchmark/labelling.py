"""python -m scripts.benchmark.labelling SOURCE: label a source through `pfrpn app`, with its own boxes as the person.

Then open 1,000 copies of its images, browse them, and kill the server.
"""

import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import torch
from torchvision.ops import box_iou

from modeling_pfrpn import Source
from modeling_pfrpn.data.records import Record

GOOD_ENOUGH, SAME_OBJECT = 0.5, 0.2
MANY, WAITED_FOR = 1000, 130


class Client:
    def __init__(self, port: int, process: subprocess.Popen[bytes]) -> None:
        self.url, self.process = f"http://127.0.0.1:{port}/api/", process

    def __call__(self, path: str, body: Any = None, **query: Any) -> Any:
        data, headers = body and json.dumps(body).encode(), {"X-Tab": "one", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}{path}?{urllib.parse.urlencode(query)}", data, headers)
        with urllib.request.urlopen(request) as answer:
            return answer.read() if path == "image" else json.load(answer)

    def suggested(self, name: str, or_draft: bool = False) -> Any:
        state = self("state", image=name)
        while not (state["image"]["fresh"] or (or_draft and state["image"]["draft"])):
            state = self("state", image=name, after=state["version"])
        return state["image"]

    def save(self, image: Any, boxes: list[Any], rejected: list[Any], complete: bool) -> None:
        said = {"boxes": boxes, "rejected": rejected, "complete": complete}
        self("edit", {"name": image["name"], "revision": image["revision"]} | said)


@contextmanager
def served(folder: Path) -> Iterator[Client]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "pfrpn", "app", folder, "--port", str(port)]) as process:
        client, state = Client(port, process), None
        try:
            while state is None and process.poll() is None:
                with suppress(OSError):
                    time.sleep(0.05)
                    state = client("state")
            print(f"From the command to the list of images: {time.perf_counter() - start:.1f} s")
            yield client
        finally:
            process.kill()


def corrected(suggested: list[Any], truth: list[Any], edits: Counter[str]) -> tuple[list[Any], list[Any]]:
    """The boxes and the rejected ones after a person's edits, which are counted."""
    overlaps = box_iou(*(torch.tensor([one["box"] for one in part]).view(-1, 4) for part in (suggested, truth)))
    boxes, rejected, left = [], [], set(range(len(truth)))
    for one, row in zip(suggested, overlaps.tolist(), strict=True):
        overlap, index = max(((row[index], index) for index in left), default=(0, 0))
        if overlap < SAME_OBJECT:
            rejected.append(one["box"])
            continue
        left.remove(index)
        edits.update(moved=int(overlap < GOOD_ENOUGH), renamed=int(one["class_id"] != truth[index]["class_id"]))
        boxes.append(truth[index] | ({"box": one["box"]} if overlap >= GOOD_ENOUGH else {}))
    edits.update(deleted=len(rejected), drawn=len(left))
    return boxes + [truth[index] for index in left], rejected


def label_to_the_end(client: Client, records: dict[str, Record]) -> None:
    edits, waits = Counter[str](), []
    for name, record in records.items():
        ids = [client("class", {"name": label})["id"] for label in record.labels]
        truth = [{"box": box, "class_id": number} for box, number in zip(record.boxes.tolist(), ids, strict=True)]
        image = client.suggested(name)
        boxes, rejected = corrected(image["suggestions"], truth, edits)
        start = time.perf_counter()
        client.save(image, boxes[:1], [], False)
        client.suggested(name, or_draft=True)
        waits.append(time.perf_counter() - start)
        client.save(client.suggested(name), boxes, rejected, True)
    print(f"{edits.total()} edits ({dict(edits)}) for {sum(len(one.boxes) for one in records.values())} boxes")
    for title, part in {"first five": waits[:5], "sixth to tenth": waits[5:10], "rest": waits[10:]}.items():
        print(f"Seconds from an edit to new suggestions, {title}: median {median(part):.2f}, most {max(part):.2f}")


def main(path: str) -> None:
    records = [record.checked() for record in Source(path).records()]
    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        with served(Path(shutil.copytree(Path(records[0].image).parent, Path(few, "images")))) as client:
            label_to_the_end(client, {Path(record.image).name: record for record in records})
        print(f"Finished images after kill -9: {len(list(Source(str(Path(few, 'images'))).records()))}")

        for number, record in enumerate(islice(cycle(records), MANY)):
            # Each is cut differently, so that no cache has seen it.
            image = record.open()[0].rgb
            image.crop((0, 0, image.width - number // len(records), image.height)).save(f"{many}/{number:04}.jpg")
        with served(Path(many)) as client:
            box = {"box": records[0].boxes[0].tolist(), "class_id": client("class", {"name": "object"})["id"]}
            client.save(client.suggested("0000.jpg"), [box], [], False)
            for number in range(MANY):
                client("image", name=(name := f"{number:04}.jpg"))
                client.suggested(name) if number < WAITED_FOR else client("state", image=name)
            print(f"Memory after browsing: {psutil.Process(client.process.pid).memory_info().rss / 1e9:.2f} GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
