"""The CPython workload: parse, group and write out JSON records, and parse Python source."""

import argparse
import ast
import json
import sys
import zlib
from collections import defaultdict
from pathlib import Path


def orders(batch: int, count: int) -> str:
    return json.dumps(
        [
            {
                "id": f"{batch}-{number}",
                "customer": f"customer {number * 7919 % 1000}",
                "note": "fragile " * (number % 23),
                "items": [{"part": f"p{number + item}", "price": item * 310} for item in range(number % 7)],
            }
            for number in range(count)
        ]
    )


def main() -> None:
    scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
    checksum = 0
    by_customer = defaultdict(list)
    for batch in range(4):
        for order in json.loads(orders(batch, int(3000 * scale))):
            by_customer[order["customer"]].append((order["id"], order["note"].split(), order["items"]))
        checksum = zlib.crc32(json.dumps(by_customer[f"customer {batch}"]).encode(), checksum)

    source = Path(argparse.__file__).read_text(encoding="utf-8")
    for _ in range(round(2 * scale)):
        checksum += len(ast.parse(source).body)
    print(checksum)


if __name__ == "__main__":
    main()
