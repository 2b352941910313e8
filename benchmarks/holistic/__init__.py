"""The holistic model beside MediaPipe's own."""
