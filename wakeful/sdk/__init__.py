"""The client for what Wakeful offers beyond the hosted API."""
