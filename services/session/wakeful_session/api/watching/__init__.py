"""Beyond the hosted API: what the sessions of a workspace are doing, and where their time and money went."""
