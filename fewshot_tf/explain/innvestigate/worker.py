"""The worker: a script for iNNvestigate's environment, which has no fewshot_tf.

A request holds images, start relevance, a low and a high bound, and every weight in order.
"""

import os
import sys

import wire


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints is no reply
    from analysis import Analysis

    analyses = {}
    while True:
        try:
            request, arrays = wire.receive(sys.stdin.buffer)
        except EOFError:
            os._exit(0)  # nothing to save, and TensorFlow is slow to unload
        if "graph" in request:
            analyses[request["number"]] = Analysis(request["graph"])
        wire.send(replies, {}, [analyses[request["number"]](*arrays)])


if __name__ == "__main__":
    main()
