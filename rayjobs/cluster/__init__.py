"""Ray on an allocation, or embedded in a driver."""
