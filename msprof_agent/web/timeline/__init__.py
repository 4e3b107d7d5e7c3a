"""The timeline's data, at the level of detail that a view can show.

`outline` lists a job's rows. `sheets` sorts the spans of a few ranks once, and `lanes` cuts any window
from them without a query. Times count from the outline's origin, so that JavaScript can hold them.
"""
