#!/usr/bin/env python3
"""Write a JSON Lines corpus of made-up English-like text (standard library only).

    make_corpus.py OUT.jsonl [--mb 200] [--seed 0]

Each row is {"id": int, "text": str, "label": 0|1|2}. Words follow a Zipf law over a
fixed list plus derived and invented forms. Row lengths are log-normal
(about 500 bytes on average), so 200 MB gives about 400,000 rows.
"""

import argparse
import itertools
import json
import random

COMMON = """the of and to a in is that it was for on are as with they at be this from have or
by one had not but what all were when we there can an your which their said if do will each
about how up out them then she many some so these would other into has more her two like him
see time could no make than first been its who now people my over did down only way may""".split()
STEMS = """water river garden market window engine letter number school winter summer harbor
bridge forest travel report answer question record measure follow open paint plant light sound
train cloud field stone paper table doctor teach learn build watch listen repair count order
signal mountain island village kitchen morning evening station picture machine weather history
science language music family friend animal flower coffee bread ticket pocket mirror corner
street border season reason method system pattern sample batch shard token model error result
small large quiet bright narrow gentle sudden careful simple heavy early distant common rough
walk talk work play turn start help show move hold bring write stand carry cross wait
reach""".split()
PREFIXES = ["re", "un", "over", "pre"]
SUFFIXES = ["s", "ed", "ing", "er", "ly", "ness"]
SYLLABLES = "an bel cor dan el far gor hal in jor kel lan mor nor or pel ran sol tor ven".split()
ODDITIES = ["café", "naïve", "Zürich", "東京", "привет", "🙂", '"quoted"', "50%", "(aside)", "a\tb"]


def vocabulary(rng):
    derived = [s + x for s in STEMS for x in SUFFIXES] + [p + s for p in PREFIXES for s in STEMS]
    rare = ["".join(rng.choices(SYLLABLES, k=rng.randint(2, 4))).title() for _ in range(6000)]
    rare += [str(rng.randrange(10000)) for _ in range(1000)] + ODDITIES * 10
    rng.shuffle(derived)
    rng.shuffle(rare)
    return COMMON + STEMS + derived + rare


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out")
    parser.add_argument("--mb", type=float, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    rng = random.Random(args.seed)
    words = vocabulary(rng)
    cumulative = list(itertools.accumulate((i + 2) ** -1.1 for i in range(len(words))))
    sentences = []
    for _ in range(200_000):
        s = " ".join(rng.choices(words, cum_weights=cumulative, k=rng.randint(5, 22)))
        sentences.append(s[0].upper() + s[1:] + rng.choice("......?!"))

    written = rows = 0
    with open(args.out, "wb") as out:
        while written < args.mb * 1e6:
            count = max(1, round(rng.lognormvariate(1.67, 0.7)))
            text = " ".join(rng.choices(sentences, k=count))
            row = {"id": rows, "text": text, "label": rng.randrange(3)}
            written += out.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
            rows += 1
    print(json.dumps({"rows": rows, "bytes": written}))


if __name__ == "__main__":
    main()
