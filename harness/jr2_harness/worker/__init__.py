"""The worker: one confined process for each Submission, which runs the Agent's commands and file tools.

It can open only what the Agent's shell could. It starts with no site packages, so it imports only the standard
library. The Harness's end is `jr2_harness.harness.tools.worker`.
"""
