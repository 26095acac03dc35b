"""`make bench-gist`: how faithful gist tokens and soft prompts are, on test items. Writes results/gist.json.

It trains what the cache folder lacks. gap_closed = 1 - KL(full || compressed) / KL(full || control).
"""

import argparse
import sys
from collections import defaultdict
from statistics import fmean

import torch

import selfinstruct
from benchmarks.harness import save, start
from benchmarks.workload import MODEL, experiment
from selfinstruct.experiment.load import load
from selfinstruct.methods.compression.artefacts import read_tensors
from selfinstruct.methods.compression.compressors import compressor, masked_forward
from selfinstruct.methods.compression.curriculum import Curriculum
from selfinstruct.methods.compression.serving import CompressedConditions
from selfinstruct.methods.compression.training import Teacher, divergence, trainable
from selfinstruct.runs.blocks import design_of
from selfinstruct.runs.study import Study

SOFT_TOKENS = (18, 6, 2)
UNSEEN_PREFIXES = 24
FIRST_UNSEEN = 1_000_000  # training numbers its prefixes from 0
GIST = {
    "data": {"demos": "esnli:train", "test": "esnli:test", "limit": 120},
    "target": {"backend": "transformers", "model": MODEL, "format": "plain"},
    "generation": {"max_tokens": 48, "stop": ["\n"]},
    "design": "crossed",
    "conditions": {"gist": {"shots": 1, "rationale": "dataset", "compress": {"method": "gist", "tokens": 8}}},
}


def prepared(settings, method):
    """Train, then give the study, its artefacts of this method, and a teacher."""
    loaded = load(settings)
    groups = [v.group for v in loaded.grid.variants if v.condition.compress and v.condition.compress.method == method]
    kept = {name: own for name, own in loaded.experiment.conditions.items() if name == groups[0]}
    overrides = {"conditions": kept, "baseline": None}
    selfinstruct.gist_train(settings, set=overrides)
    with Study(load(settings, overrides), {}) as study:
        specs = CompressedConditions(study).specs(design_of(study))
    return study, specs, Teacher(trainable(specs[0].model, study.models), study.models)


def mean_kl(teacher, lessons, logits_of):
    with torch.no_grad():
        total = sum(divergence(teacher.targets(lesson)[1], logits_of(lesson)).item() for lesson in lessons)
    return total / sum(len(lesson.scored) for lesson in lessons)


def cut_kl(teacher, lessons, tokens):
    def logits(lesson):
        stem = lesson.prefix[len(lesson.prefix) - tokens :]
        return masked_forward(teacher.model, stem, lesson.branches, lesson.scored)[0]

    return mean_kl(teacher, lessons, logits)


def learned_kl(teacher, spec, lessons, *sources):
    """For each list of `sources`: the KL when each lesson gets the stand-in for its source's prefix."""
    with compressor(spec.recipe["method"], teacher.model, [0] * spec.recipe["tokens"]) as student:
        student.restore(read_tensors(spec.path))
        for lenders in (dict(zip(lessons, each, strict=True)) for each in sources):

            def logits(lesson, lenders=lenders):
                return student.logits(teacher.targets(lenders[lesson])[0], lesson.branches, lesson.scored)

            yield mean_kl(teacher, lessons, logits)


def soft():
    settings = experiment(items=48)
    settings["conditions"]["cell"]["compress"] = [{"method": "soft", "tokens": tokens} for tokens in SOFT_TOKENS]
    study, specs, teacher = prepared(settings, "soft")
    first = specs[0]
    requests = [first.prompt.request(item) for item in study.corpus.items]
    lessons = teacher.batches([requests[n : n + 6] for n in range(0, len(requests), 6)])
    control, curve = cut_kl(teacher, lessons, 0), []
    for spec in specs:
        tokens, (kl,) = spec.recipe["tokens"], learned_kl(teacher, spec, lessons, lessons)
        sizes = {"tokens": tokens, "compression": len(lessons[0].prefix) / tokens}
        curve.append(sizes | {"gap_closed": 1 - kl / control, "kl": kl, "kl_cut": cut_kl(teacher, lessons, tokens)})
    return curve[0] | {"kl_no_prefix": control, "curve": curve, "items": len(requests)}


def gist():
    study, (spec,), teacher = prepared(GIST, "gist")
    curriculum, items = Curriculum(study, spec), study.corpus.items
    groups = defaultdict(list)
    for draw in (0, 1):  # the second has the same wording and other demonstrations
        for n in range(UNSEEN_PREFIXES):
            groups[draw].append(curriculum.varied(FIRST_UNSEEN + n, items[4 * n : 4 * n + (1 if draw else 4)], draw))
    lessons, twins = teacher.batches(groups[0]), teacher.batches(groups[1])
    kl, control, twin = learned_kl(teacher, spec, lessons, lessons, lessons[1:] + lessons[:1], twins)
    return {
        "tokens": spec.recipe["tokens"],
        "compression": fmean(len(lesson.prefix) for lesson in lessons) / spec.recipe["tokens"],
        "gap_closed": 1 - kl / control,
        "kl": kl,
        "kl_other_gist": control,
        "kl_gist_of_same_wording": twin,
        "kl_cut": cut_kl(teacher, lessons, spec.recipe["tokens"]),
        "kl_no_prefix": cut_kl(teacher, lessons, 0),
        "prefixes": len(lessons),
    }


def rounded(value):
    if isinstance(value, dict | list):
        return {k: rounded(v) for k, v in value.items()} if isinstance(value, dict) else [rounded(v) for v in value]
    return round(value, 3) if isinstance(value, float) else value


if __name__ == "__main__":
    start(argparse.ArgumentParser(description=__doc__))
    figures = {}
    for measure in (gist, soft):
        figures[measure.__name__] = rounded(measure())
        print(figures, file=sys.stderr)
    save("gist", figures)
