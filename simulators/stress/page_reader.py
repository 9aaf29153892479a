"""A process that reads the console's events as an open page does, without drawing them."""

import sys
import urllib.request

if __name__ == "__main__":
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{sys.argv[1]}events") as events:
        for _ in events:
            pass
