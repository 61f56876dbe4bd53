"""deepeval scores one answer with three metrics, each of which takes several calls."""

from deepeval.metrics import AnswerRelevancyMetric, ContextualPrecisionMetric, FaithfulnessMetric
from deepeval.test_case import LLMTestCase

case = LLMTestCase(
    input="When does the ferry leave?",
    actual_output="The ferry leaves at noon. It takes an hour. Bicycles travel free.",
    expected_output="At noon.",
    retrieval_context=["The ferry to Port Selm leaves at noon.", "The crossing takes an hour."],
)
for metric in (AnswerRelevancyMetric(), FaithfulnessMetric(), ContextualPrecisionMetric()):
    metric.measure(case, _show_indicator=False)
    print(metric.__name__, metric.score, metric.reason)
