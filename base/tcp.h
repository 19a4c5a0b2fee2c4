#pragma once

/* Accepted sockets inherit these from a listener. Keep-alive is what finds dead peers. */
void socket_disable_delay(int fd);
void socket_keep_alive(int fd);
