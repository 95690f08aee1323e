"""Put a run's weights in the zoo, in float16 and without its support images.

python benchmarks/pack_weights.py RUN NAME
"""

import sys

from fewshot_tf import load_model, zoo

if __name__ == "__main__":
    run, name = sys.argv[1:]
    load_model(run).write(zoo.ZOO / "models" / name, "float16")
