"""From a fitted model back to the Lagrangian: the multipliers, the roles, the KKT conditions, and the report.

`machines` does the maths and `wording` words it, as `blocks` that print or render. `reason` and `influence` explain
one prediction. `report` is the only part that needs Matplotlib and Jinja2.
"""

from dualsvm.explanation.reason import Reason
from dualsvm.explanation.summary import Explanation, explain

__all__ = ["Explanation", "Reason", "explain"]
