"""The work that runners and learners do, free of Ray: plan, collect, update, evaluate."""
