import socket

from admit.job.port import PORTS, Port, with_port


def test_no_two_jobs_get_one_port_though_neither_listens_yet():
    ports = [Port() for _ in range(300)]
    assert len({port.number for port in ports} & set(PORTS)) == 300
    wanted = ports[0].number
    ports.append(Port(wanted))
    ports[0].close()
    ports.append(Port(wanted))
    assert [port.number == wanted for port in ports[-2:]] == [False, True]
    for port in ports:
        port.close()


def test_a_port_that_a_server_has_is_passed():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = Port(server.getsockname()[1])
        port.close()
        assert port.number in PORTS


def test_a_shells_own_variable_is_left():
    assert with_port(["--port={port}", "${port}"], 80) == ["--port=80", "${port}"]
