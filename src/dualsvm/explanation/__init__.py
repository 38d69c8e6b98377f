"""From a fitted model back to the Lagrangian: the multipliers, the roles, the KKT conditions, and the report.

`fitted` brings every kind of model to one form. `machines` does the maths and `wording` words it, as blocks of `text`
that print or render. `reason` explains one prediction. Only `report` needs Matplotlib and Jinja2.
"""

from dualsvm.explanation.reason import Reason
from dualsvm.explanation.summary import Explanation, explain

__all__ = ["Explanation", "Reason", "explain"]
