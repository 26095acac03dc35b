"""The values that a condition's `rationale` and `corrupt` can take."""

from selfinstruct.core.registry import Registry

SOURCES = Registry(
    "selfinstruct.sources",
    {
        "none": "selfinstruct.prompting.sources.pool:NoRationale",
        "dataset": "selfinstruct.prompting.sources.pool:Dataset",
        "helper": "selfinstruct.prompting.sources.helper:Helper",
        "dummy": "selfinstruct.prompting.sources.pool:Dummy",
    },
)
ABLATIONS = Registry(
    "selfinstruct.ablations",
    {
        "none": "selfinstruct.prompting.ablations:unchanged",
        "random-label": "selfinstruct.prompting.ablations:wrong_labels",
        "random-rationale": "selfinstruct.prompting.ablations:moved_rationales",
        "random-rationale-and-label": "selfinstruct.prompting.ablations:shuffled_rationales_and_labels",
        "scrambled": "selfinstruct.prompting.ablations:scrambled_words",
        "truncated": "selfinstruct.prompting.ablations:first_half",
    },
)
