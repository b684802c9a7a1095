"""`--begin` says which time it understood."""


def test_submit_update_and_sweep_print_the_time_with_its_zone(host):
    berlin = {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
    sent = host.admit("submit", "--begin", "8 Jan 2035 9am", "true", env=berlin)
    assert sent.err == "admit: it begins no earlier than Mon 2035-01-08 09:00 CET\n"
    changed = host.admit("update", sent.out.strip(), "--begin=2035-07-01 10:00 UTC", env=berlin)
    assert "it begins at Sun 2035-07-01 12:00 CEST" in changed.err
    words = "sweep", "--name=s", "--count=1", "--begin=jan 8 2035 5pm"
    assert "Mon 2035-01-08 17:00 CET" in host.admit(*words, "--detach", "true", env=berlin).err
