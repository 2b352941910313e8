"""GPU test suites packed onto Ray, and the metric that they gate on."""
