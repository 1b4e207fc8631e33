"""The building blocks of a controller: leader election, work queues, Events and servers."""
