"""What the library raises and warns."""


class EvidenceError(ValueError):
    """There is no valid answer. The message names the cause and what to try."""


class EvidenceWarning(UserWarning):
    """The answer is doubtful. The message says why, and what to try."""


class ZeroDensityError(EvidenceError):
    """No point was found at which the model's density is above zero."""


class PriorMassError(EvidenceError):
    """A prior that is not known to be normalised could not be integrated."""
