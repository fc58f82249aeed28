"""Load tests on Locust.

Importing Locust patches the whole process, so `labelport load` leaves that to the processes that
it starts: `conductor`, and the workers, which run `locustfile`.
"""
