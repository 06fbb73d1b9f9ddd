from harness.checks.question_scores import Score


class Tally:
    """The right and wrong answers of a run so far."""

    def __init__(self, questions: int, repeats: int) -> None:
        self._repeats = repeats
        self._samples: list[list[bool]] = [[] for _ in range(questions)]
        # Each question's score if all its missing answers are right. At the end, its real score.
        self.best_case = [1.0] * questions

    def add(self, question: int, is_right: bool) -> None:
        samples = self._samples[question]
        samples.append(is_right)
        self.best_case[question] = (self._repeats - samples.count(False)) / self._repeats

    def score(self) -> Score:
        return Score.of([samples for samples in self._samples if samples])
