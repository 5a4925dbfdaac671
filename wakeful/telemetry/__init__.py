"""What every service needs for logs, metrics, traces and probes. What a service measures is in its `instruments`."""
