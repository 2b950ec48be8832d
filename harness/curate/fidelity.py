"""How simulated next turns compare with the real ones after the same logged reply."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from harness.core.conversation import Conversation, replies
from harness.core.hashing import content_hash, derive_seed
from harness.core.messages import Message, reply_text, spoken
from harness.curate import similarity
from harness.curate.masking import for_models, is_personal_id
from harness.curate.result import Lengths, NextTurns, Separability, StopRates
from harness.stats.estimates import mean_of, rate_difference
from harness.store.spool import Spool

FEWEST_PAIRS = 20
_FOLDS = 5
_DRAWS = 1000


class SampledReply(NamedTuple):
    """A logged reply, and what the user did next."""

    key: str
    conversation_id: str
    messages: list[Message]
    """Up to the end of the reply."""
    cutoff: int
    """Where the reply starts."""
    real: str | None


class _Logged(NamedTuple):
    key: str
    histories: bytes
    offset: int


def sample_replies(
    conversations: Iterable[Conversation], size: int, seed: int, mask: bool
) -> list[SampledReply]:
    """One reply from each of `size` conversations, so that the sampled replies are independent."""
    spool: Spool[Conversation] = Spool()
    logged = []
    for each in filter(_spoken_replies, conversations):
        everywhere = range(1, len(each.messages) + 1)
        histories = similarity.histories(each.messages, everywhere)
        logged.append(_Logged(content_hash(each.messages), histories, spool.add(each)))
    # A record that a longer one continues would read as a user who left.
    logged.sort(key=lambda each: (-len(each.histories), each.key))
    repeated = similarity.duplicates([each.histories for each in logged])
    whole = [each for each, drop in zip(logged, repeated, strict=True) if not drop]
    whole.sort(key=lambda each: (derive_seed(seed, each.key), each.key))

    sampled = []
    for key, _, offset in whole[:size]:
        conversation = spool[offset]
        spans = _spoken_replies(conversation)
        start, end = spans[derive_seed(key, seed) % len(spans)]
        messages = for_models(conversation.messages, mask)
        real = next((each["content"] for each in spoken(messages[end:])), None)
        hidden = mask and is_personal_id(conversation.id, conversation.user_id)
        name = key if hidden else conversation.id
        sampled.append(SampledReply(key, name, messages[:end], start, real))
    return sampled


def _spoken_replies(conversation: Conversation) -> list[tuple[int, int]]:
    spans = ((span.start, span.stop) for span in replies(conversation.messages))
    return [(start, end) for start, end in spans if reply_text(conversation.messages[start:end])]


def stop_rates(turns: Sequence[NextTurns]) -> StopRates:
    real = np.array([each.real is None for each in turns], float)
    simulated = np.array([each.simulated is None for each in turns], float)
    delta = rate_difference(simulated - real)
    return StopRates(
        n=len(turns),
        real=int(real.sum()),
        simulated=int(simulated.sum()),
        delta=delta.mean,
        delta_ci95=delta.interval(),
    )


def lengths(pairs: Sequence[tuple[str, str]]) -> Lengths | None:
    if not pairs:
        return None
    real, simulated = np.array([[len(text) for text in pair] for pair in pairs], float).T
    log_ratio = mean_of(np.log(simulated / real))
    bounds = log_ratio.interval()
    return Lengths(
        n=len(pairs),
        real_median=float(np.median(real)),
        simulated_median=float(np.median(simulated)),
        ratio=float(np.exp(log_ratio.mean)),
        ratio_ci95=(float(np.exp(bounds[0])), float(np.exp(bounds[1]))) if bounds else None,
    )


def separability(pairs: Sequence[tuple[str, str]], seed: int) -> Separability | None:
    """Logistic regression on character n-grams and length. A pair stays in one fold."""
    if len(pairs) < FEWEST_PAIRS:
        return None
    from scipy.sparse import hstack
    from scipy.stats import rankdata
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    n, texts = len(pairs), [text for pair in pairs for text in pair]
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 3), lowercase=False)
    sizes = np.log([[len(text)] for text in texts])
    features = hstack([grams.fit_transform(t[:2000] for t in texts), (sizes - sizes.mean()) / 4])
    scores = cross_val_predict(
        LogisticRegression(),
        features.tocsr(),
        np.tile([0, 1], n),
        cv=PredefinedSplit(np.arange(2 * n) // 2 % _FOLDS),
        method="decision_function",
    ).reshape(n, 2)
    rng = np.random.default_rng(derive_seed(seed))
    draws = np.vstack([np.arange(n), rng.integers(n, size=(_DRAWS, n))])
    aucs = (rankdata(scores[draws].reshape(-1, 2 * n), axis=1)[:, 1::2].mean(1) - (n + 1) / 2) / n
    low, high = np.quantile(aucs[1:], (0.025, 0.975))
    real, simulated = zip(*pairs, strict=True)
    return Separability(
        n=n,
        auc=aucs[0],
        auc_ci95=(low, high),
        real_words=_telling_words(real, simulated),
        simulated_words=_telling_words(simulated, real),
    )


def _telling_words(ours: Sequence[str], theirs: Sequence[str]) -> list[str]:
    """Words in many more of our messages than of theirs, by over two standard errors."""
    mine, other = (
        Counter(word for text in side for word in set(re.findall(r"[\w']{1,20}", text.lower())))
        for side in (ours, theirs)
    )
    leads = {word: (n - other[word]) / (n + other[word]) ** 0.5 for word, n in mine.items()}
    return sorted((w for w in leads if leads[w] > 2), key=lambda w: (-leads[w], w))[:8]
