"""A portal image that cannot be judged."""

from streamd.errors import InputError


class UnusableImageError(InputError):
    """`reason` is the code of a `rejected` verdict."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
