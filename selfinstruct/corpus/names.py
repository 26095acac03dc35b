"""What a column's name suggests. Names settle only what its cells cannot."""

import re

ANSWER_NAMES = (
    *("label", "gold_label", "answer", "answerKey", "stance", "target", "correct", "correct_answer", "correct_option"),
    *("final_answer", "gold", "ground_truth", "answers.text", "answer.aliases", "answers", "labels", "result"),
    *("targets", "ideal", "expected", "expected_output", "annotations.result.value.choices"),
)
CLASS_NAMES = ("class", "category", "intent", "sentiment", "polarity", "queue")
OPTION_NAMES = ("options", "choices", "endings", "answer_options", "answer_choices")
CLUSTER_NAMES = ("cluster", "group", "group_id", "thread", "thread_id", "conversation_id", "document_id")

_QUESTION_WORDS = {"question", "problem", "input", "prompt", "query", "stem"}
_PASSAGE_WORDS = {"passage", "context", "ctx", "article", "story", "paragraph", "document", "body", "text", "sentence"}
_MESSAGE_WORDS = {"subject", "title", "message", "premise", "hypothesis"}
_RATIONALE_WORDS = (
    *("rationale", "explanation", "reasoning", "solution", "cot", "justification"),
    *("facts", "equation", "equations", "decomposition"),
)
# What a question may be about, though it is a single word and has few values.
_OBJECT_WORDS = {"aspect", "target", "topic", "entity", "term", "word", "claim", "facts", "answer", "response", "text"}
# Classes that relate a text to something else: a stance is for or against a topic.
_RELATIONS = {"stance", "favor", "favour", "against", "pro", "con", "oppose", "disagree", "irrelevant", "unrelated"}
_ID_WORDS = {"id", "uid", "qid", "uuid", "guid"}
_BOOKKEEPING = re.compile(
    r"(?:.*[ _.-])?(?:idx|no|number|date|time|url|email|at)\.?|unnamed.*|__(?!expected).*", re.IGNORECASE
)


def words_of(name: str) -> list[str]:
    """`cot_content`, `cotContent` and `Cot content` have the same words."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def field_name(name: str) -> str:
    """`choices`, for the nested field `item.choices`."""
    return name.rpartition(".")[2]


def is_question(name: str) -> bool:
    words = words_of(name)
    if len(words) > 1 and words[-1] == "text":
        words.pop()
    return bool(words) and words[-1] in _QUESTION_WORDS


def is_passage(name: str) -> bool:
    words = words_of(name)
    return len(words) == 1 and words[0].removesuffix("s") in _PASSAGE_WORDS


def is_main_text(name: str) -> bool:
    """Whether the name is that of something which a person is asked to read."""
    return is_question(name) or is_passage(name) or name.lower() in _MESSAGE_WORDS


def is_instruction(name: str) -> bool:
    return words_of(field_name(name)) in (["instruction"], ["system"], ["system", "prompt"], ["task", "prefix"])


def is_object(name: str) -> bool:
    return bool(_OBJECT_WORDS & set(words_of(name)[-1:]))


def is_relation(name: str) -> bool:
    """Whether a class, or the column of classes, says how a text stands to something else."""
    return len(words_of(name)) <= 2 and bool(_RELATIONS & set(words_of(name)))


def is_wrong_answer(name: str) -> bool:
    return "".join(words_of(name)[:1]) in ("incorrect", "wrong", "distractor", "distractors")


def is_id(name: str) -> bool:
    """Such as `Ticket ID`, `id_string`, `Case No.` or `Ticket #`."""
    words = words_of(name)
    return bool(_ID_WORDS & set(words)) or words[-1:] == ["no"] or words[1:] == ["number"] or name.endswith("#")


def is_bookkeeping(name: str) -> bool:
    return is_id(name) or words_of(name)[-1:] == ["index"] or bool(_BOOKKEEPING.fullmatch(name))


def rationale_rank(name: str) -> int | None:
    """How surely the name is that of a rationale, with 0 the surest; None if it is not."""
    words = words_of(name)
    return next((rank for rank, word in enumerate(_RATIONALE_WORDS) if word in words), None)
