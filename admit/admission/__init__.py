"""A request's life: waiting in the queue, the grant, and holding devices until the release."""
