from ._mnist import mnist as mnist
