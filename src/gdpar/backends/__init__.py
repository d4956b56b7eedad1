"""The engines that run Stan programs; nothing else imports one."""
