<?xml version="1.0" encoding="utf-8"?>
<testsuites><testsuite name="tests" tests="1" failures="0" errors="0" skipped="0" time="0.001"><testcase classname="tests.test_demo" name="test_answer" time="0.001"></testcase></testsuite></testsuites>
