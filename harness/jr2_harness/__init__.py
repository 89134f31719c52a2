"""The programs that run beside an Agent: Harness, Custodian and Effector."""
